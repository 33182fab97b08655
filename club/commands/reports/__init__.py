"""What every report shares: statistics, tables as Markdown or HTML, and the removal of secrets."""
