"""What is derived from events: pure folds, and the files made from them."""
