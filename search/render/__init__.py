"""What people read: terminal output, reports and the dashboard."""
