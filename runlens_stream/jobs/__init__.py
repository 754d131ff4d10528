"""What is kept up from the log in the background."""
