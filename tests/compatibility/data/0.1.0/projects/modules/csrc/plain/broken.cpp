#error "the settings take this file away"
