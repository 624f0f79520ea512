"""A durable gallery of people's images, and searching it by its blocks."""
