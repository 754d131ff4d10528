"""Settings, alert rules, and opening the store that they name."""
