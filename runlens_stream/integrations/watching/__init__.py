"""Following agent frameworks in this process."""
