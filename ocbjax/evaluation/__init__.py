"""`evaluate`: estimators, the intervals that each may have, and the report."""
