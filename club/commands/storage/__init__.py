"""What weights, images and compile caches take, and their removal."""
