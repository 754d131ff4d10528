"""What an event is, and how it is checked, cleaned and encoded. No I/O and no asyncio."""
