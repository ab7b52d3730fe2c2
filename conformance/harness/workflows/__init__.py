"""What each command does, apart from reading its flags."""
