"""Training algorithms, and the interfaces that they implement."""
