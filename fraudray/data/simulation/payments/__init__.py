"""A simulated payment processor's lake: many keys, several currencies, declines, refunds and late chargebacks."""
