"""The load tester, which sends a service requests at a set rate, whether or not it keeps up."""
