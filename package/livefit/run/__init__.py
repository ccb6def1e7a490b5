"""`Run`, which the user holds, and the jobs behind its methods."""
