"""Is it right, and is it complete: audits that block a publish, and checks that are reported."""
