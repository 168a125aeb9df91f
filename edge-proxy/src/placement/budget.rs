//! A budget of retries, so that an overloaded fleet is not also asked everything twice.

/// Counted in hundredths of a retry. It starts full, and each request adds `retry_percent`.
pub(super) struct Budget<const RETRIES: u32> {
    spent: u32,
}

impl<const RETRIES: u32> Budget<RETRIES> {
    pub(super) const FULL: Self = Self { spent: 0 };

    pub(super) fn earn(&mut self, percent: u8) {
        self.spent = self.spent.saturating_sub(percent.into());
    }

    pub(super) fn has_one(&self) -> bool {
        self.spent + 100 <= RETRIES * 100
    }

    pub(super) fn spend(&mut self) {
        self.spent += 100;
    }
}
