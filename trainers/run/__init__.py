"""One job in, one result out."""
