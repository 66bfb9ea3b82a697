"""Values and pure logic. Nothing here talks to Redis or to our tables."""
