/* The gate of src/runtime/core/gate.h. Producers end in any order and may fail; cores stage the
   consumer and may give it back at any time. It must start exactly once, after all its producers,
   and be cancelled exactly if one failed.

   Each atomic block is one atomic operation on the gate's word. With DEDICATED, one thread makes
   every arrival and stages for the others. Each BUG_ macro seeds a fault that must be caught. */

#define PRODUCERS 3

byte pending = PRODUCERS;
bool staged, cancelled;

/* For the checks alone. */
byte ended, starts;
bool any_failed;

inline start() {
  atomic {
    assert(ended == PRODUCERS);
    assert(cancelled == any_failed);
    starts++;
    assert(starts == 1)
  }
}

inline end_producer() {
  if
  :: any_failed = true; cancelled = true
  :: skip
  fi;
  ended++
}

/* Gate::arrive_quickly */
inline arrive() {
#ifdef BUG_LAST_IGNORES_FLAGS
  ready = (pending == 1);
#else
  ready = (pending == 1 && !staged && !cancelled);
#endif
  if
  :: ready -> atomic { pending = 0; staged = false; cancelled = false }
  :: else -> atomic { pending--; ready = (pending == 0 && !staged) }
  fi;
  if
  :: ready -> start()
  :: else
  fi
}

inline try_stage(arrivals) {
#ifdef BUG_STAGE_IN_TWO_STEPS
  holds = (!staged && pending > arrivals);
  atomic { staged = staged || holds; pending = pending - holds * arrivals }
#else
  atomic {
    holds = (!staged && pending > arrivals);
    staged = staged || holds;
    pending = pending - holds * arrivals
  }
#endif
}

inline wait_at_gate() {
  do
  :: pending == 0 -> start(); break
#ifdef BUG_WITHDRAW_WHEN_OPEN
  :: staged = false; break
#else
  :: atomic { pending > 0 -> staged = false }; break
#endif
  od
}

#ifdef DEDICATED

proctype worker() { wait_at_gate() }

proctype dispatcher() {
  bool ready, holds;
  byte stagings;
  do
  :: ended < PRODUCERS -> end_producer(); arrive()
  :: stagings < 3 ->
     stagings++;
     try_stage(0);
     if
     :: holds -> run worker()
     :: else
     fi
  :: ended == PRODUCERS -> break
  od
}

#else

proctype producer() {
  bool ready, holds;
  end_producer();
  if
  :: try_stage(1)
  :: skip
  fi;
  if
  :: holds -> wait_at_gate()
  :: else -> arrive()
  fi
}

#endif

init {
#ifdef DEDICATED
  run dispatcher();
#else
  atomic { run producer(); run producer(); run producer() }
#endif
  _nr_pr == 1;
  assert(starts == 1)
}
