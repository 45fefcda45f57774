/* Sleeping and waking, as in src/runtime/cpu/parking.h and the loops of thread_pool.cpp.

   The caller publishes one task for each thread, and then waits for them. A task ends only once all
   have started, so a thread that sleeps beside waiting work is a deadlock, and so is a caller that
   misses the last end. A thread may run out of patience after any fruitless look.

   Each statement is one seq_cst operation. Each BUG_ macro seeds a fault that must be caught. */

#define THREADS 3
#define CALLER 0

byte queued, started, ended;
bool awaited;

bool locked, asleep[THREADS], is_searching[THREADS];
byte sleeping, searching;

inline lock() { atomic { !locked -> locked = true } }

inline begin_search(thread) {
  atomic { searching = searching + !is_searching[thread]; is_searching[thread] = true }
}

inline stop_searching() {
  atomic { searching = searching - is_searching[me]; is_searching[me] = false }
}

inline wake_locked(thread) {
  begin_search(thread);
  sleeping--;
  asleep[thread] = false
}

inline rouse(thread) {
  if
  :: asleep[thread] ->
     lock();
     if
     :: asleep[thread] -> wake_locked(thread)
     :: else
     fi;
     locked = false
  :: else
  fi
}

inline offer_work() {
  if
  :: sleeping > 0 ->
     if
     :: searching == 0 ->
        lock();
        if
        :: searching == 0 && asleep[0] -> wake_locked(0)
        :: searching == 0 && asleep[1] -> wake_locked(1)
        :: searching == 0 && asleep[2] -> wake_locked(2)
        :: else
        fi;
        locked = false
     :: else
     fi
  :: else
  fi
}

inline end_search() {
  if
  :: is_searching[me] ->
     stop_searching();
#ifndef BUG_SEARCHER_OFFERS_NOTHING
     if
     :: queued > 0 -> offer_work()
     :: else
     fi
#endif
  :: else
  fi
}

inline sleep() {
  awaited = awaited || me == CALLER;
  lock();
  asleep[me] = true;
  sleeping++;
  stop_searching();
  locked = false;
#ifndef BUG_NO_LAST_LOOK_FOR_WORK
  if
  :: queued > 0 -> rouse(me)
  :: else
  fi;
#endif
#ifndef BUG_NO_LAST_LOOK_AT_GOAL
  if
  :: me == CALLER && ended == THREADS -> rouse(me)
  :: else
  fi;
#endif
}

inline run_task() {
  started++;
  started == THREADS;
  atomic { ended++; flag = (ended == THREADS) }
  if
  :: flag && awaited -> rouse(CALLER)
  :: else
  fi
}

active [THREADS] proctype thread_loop() {
  byte me = _pid;
  bool flag;
  if
  :: me == CALLER -> queued++; offer_work(); queued++; offer_work(); queued++; offer_work()
  :: else
  fi;
  do
  :: me == CALLER && ended == THREADS -> end_search(); break
  :: else ->
     atomic { flag = (queued > 0); queued = queued - flag }
     if
     :: flag -> end_search(); run_task()
     :: else ->
        begin_search(me);
        if
        :: skip
        :: sleep();
           if
           :: me == CALLER -> !asleep[me] && !locked
           :: else ->
end_asleep:   !asleep[me] && !locked  /* Helpers may stay asleep for good. */
           fi
        fi
     fi
  od
}
