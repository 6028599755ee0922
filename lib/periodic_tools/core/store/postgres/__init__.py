"""The PostgreSQL store: session advisory locks, and one table of records."""
