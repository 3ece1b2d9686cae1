"""Reading the tables that people save, and writing files safely."""
