"""Works out what the columns of an items or users table hold."""
