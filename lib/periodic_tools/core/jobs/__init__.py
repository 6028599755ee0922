"""The life of a job: a JobSpec goes in, a Result comes out. runner.py has the table."""
