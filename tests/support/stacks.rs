//! A folded report, read as a flame graph tool would read it.

#[derive(Debug)]
pub struct Stack {
    pub thread: String,
    /// From the root to the leaf.
    pub frames: Vec<String>,
    pub count: u64,
}

#[derive(Debug)]
pub struct Stacks(pub Vec<Stack>);

impl Stack {
    pub fn is_whole(&self) -> bool {
        !self.frames[0].starts_with("[cut: ")
    }

    /// Whether these functions, given as `caller;callee`, call each other somewhere in it.
    pub fn has(&self, calls: &str) -> bool {
        let calls: Vec<&str> = calls.split(';').collect();
        self.frames.windows(calls.len()).any(|frames| frames == calls)
    }

    pub fn leaf(&self) -> &str {
        self.frames.last().unwrap()
    }
}

impl Stacks {
    pub fn parse(folded: &str) -> Self {
        let stack = |line: &str| {
            let (names, count) = line.rsplit_once(' ').unwrap();
            let mut frames: Vec<String> = names.split(';').map(String::from).collect();
            Stack { thread: frames.remove(0), frames, count: count.parse().unwrap() }
        };
        Self(folded.lines().map(stack).collect())
    }

    pub fn count(&self, wanted: impl Fn(&Stack) -> bool) -> u64 {
        self.0.iter().filter(|stack| wanted(stack)).map(|stack| stack.count).sum()
    }

    /// The samples with whole stacks that have `calls`.
    pub fn whole_with(&self, calls: &str) -> u64 {
        self.count(|stack| stack.is_whole() && stack.has(calls))
    }

    /// Every stack that has `function` must be whole and have `calls`, and `least` samples must.
    #[track_caller]
    pub fn assert_always(&self, function: &str, calls: &str, least: u64) {
        for stack in self.0.iter().filter(|stack| stack.has(function)) {
            assert!(stack.is_whole() && stack.has(calls), "{stack:?} lacks {calls}");
        }
        let found = self.whole_with(function);
        assert!(found >= least, "only {found} samples in {function}: {self:#?}");
    }
}
