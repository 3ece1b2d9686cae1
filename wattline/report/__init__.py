"""What a replay leaves behind: its files, its summary and its page."""
