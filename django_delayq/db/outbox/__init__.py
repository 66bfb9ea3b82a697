"""Operations as rows in the caller's database, and their way from there to Redis."""
