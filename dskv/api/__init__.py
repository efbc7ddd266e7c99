"""The public `Backend`, `Scores` and `Result`, and the functions that turn paths and arrays into them."""
