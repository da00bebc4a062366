"""Write a restored clip with all else that its input held."""
