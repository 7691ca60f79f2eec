"""Turns a request, and facts about the data and the machine, into one frozen job."""
