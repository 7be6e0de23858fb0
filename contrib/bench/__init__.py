"""The benchmark. run.py is its command; each module under cases/ measures one subject."""
