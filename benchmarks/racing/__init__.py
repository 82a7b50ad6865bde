"""The parts of race.py: the cases, a module for each contestant, and the process that runs one."""
