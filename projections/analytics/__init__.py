"""Custom projections, the ready reports, callers' SQL and exports."""
