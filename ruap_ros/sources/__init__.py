"""Messages, bags, videos and folders, as stamped RGB frames that decode on demand."""
