"""What is read off the image: its part in the components, and in the recall gap."""
