"""Whether a wheel's libraries load on another machine. Packing, `audit` and `smoke` all ask."""
