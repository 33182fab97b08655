"""The work behind each method of `Club`. None of it prints, and none of it knows which backend it runs on."""
