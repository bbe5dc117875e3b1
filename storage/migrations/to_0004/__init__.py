"""How a search of schema 0003 becomes a record. It is frozen: only its migration imports it."""
