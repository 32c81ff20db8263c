"""What a target fulfils, and what it is handed."""
