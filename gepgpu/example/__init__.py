"""The demo, and the real data that it runs on."""
