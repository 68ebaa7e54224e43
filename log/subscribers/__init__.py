"""Where named subscriptions stand, and which process serves which partition."""
