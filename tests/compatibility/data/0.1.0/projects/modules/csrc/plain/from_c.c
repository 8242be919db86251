int from_c(void) { return 4000; }
