"""What people read: prediction files, pictures and the report."""
