// Every kernel is in Python, so the tests leave this library out.
