"""`nextpick loadtest`: sending a service requests at a set rate, whether or not it keeps up."""
