"""Arrays, seeding, threads and union-find: utilities that know nothing of tables or splits."""
