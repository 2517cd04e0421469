"""File format identification, and the table and XML parsers shared by corpus readers and documents."""
