; The thread pool, and the loop that launches a program's kernels on it.
;
; One caller at a time owns the pool. It describes a job and then sets `remaining`; every thread,
; the owner too, takes tasks by lowering that count. A job cannot change while a thread holds some
; of its tasks, so a thread reads the description only after it has taken them.

%Pool = type {
  i64, [7 x i64],                       ; 0 remaining: tasks that nobody has taken
  i64, [7 x i64],                       ; 2 unfinished
  ptr, ptr, i64, i64, i64, [3 x i64],   ; 4 kernel, 5 arguments, 6 tasks, 7 grain, 8 threads
  i64, i64, [6 x i64],                  ; 10 owned, 11 sleepers
  [16 x i64], [16 x i64]                ; 13 mutex, 14 condition
}

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()

; Takes and runs tasks until none is left: large shares first, so that the threads end together.
define internal void @work(ptr %pool) {
entry:
  %unfinished = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %kernel.at = getelementptr %Pool, ptr %pool, i64 0, i32 4
  %arguments.at = getelementptr %Pool, ptr %pool, i64 0, i32 5
  %tasks.at = getelementptr %Pool, ptr %pool, i64 0, i32 6
  %grain.at = getelementptr %Pool, ptr %pool, i64 0, i32 7
  %threads.at = getelementptr %Pool, ptr %pool, i64 0, i32 8
  br label %look
look:
  %remaining = load atomic i64, ptr %pool acquire, align 8
  %none = icmp eq i64 %remaining, 0
  br i1 %none, label %done, label %take
take:
  %threads = load atomic i64, ptr %threads.at monotonic, align 8
  %grain = load atomic i64, ptr %grain.at monotonic, align 8
  %shares = shl i64 %threads, 1
  %fair = udiv i64 %remaining, %shares
  %wanted = call i64 @llvm.umax(i64 %fair, i64 %grain)
  %count = call i64 @llvm.umin(i64 %wanted, i64 %remaining)
  %left = sub i64 %remaining, %count
  %attempt = cmpxchg ptr %pool, i64 %remaining, i64 %left acq_rel acquire
  %taken = extractvalue { i64, i1 } %attempt, 1
  br i1 %taken, label %run, label %look
run:
  %kernel = load ptr, ptr %kernel.at
  %arguments = load ptr, ptr %arguments.at
  %tasks = load i64, ptr %tasks.at
  %first = sub i64 %tasks, %remaining
  %end = sub i64 %tasks, %left
  call void %kernel(ptr %arguments, i64 %first, i64 %end)
  atomicrmw sub ptr %unfinished, i64 %count release
  br label %look
done:
  ret void
}

; One turn of a busy wait. It gives way now and then, in case there are more threads than cores.
define internal void @pause(i64 %turn) {
  %phase = and i64 %turn, 1023
  %due = icmp eq i64 %phase, 1023
  br i1 %due, label %yield, label %done
yield:
  call i32 @sched_yield()
  br label %done
done:
  ret void
}

; Spins for a fraction of a millisecond after each job, and then sleeps.
define internal ptr @worker(ptr %pool) {
entry:
  %sleepers = getelementptr %Pool, ptr %pool, i64 0, i32 11
  %mutex = getelementptr %Pool, ptr %pool, i64 0, i32 13
  %condition = getelementptr %Pool, ptr %pool, i64 0, i32 14
  br label %busy
busy:
  call void @work(ptr %pool)
  br label %spin
spin:
  %turn = phi i64 [0, %busy], [%next, %idle]
  %remaining = load atomic i64, ptr %pool monotonic, align 8
  %some = icmp ne i64 %remaining, 0
  br i1 %some, label %busy, label %idle
idle:
  call void @pause(i64 %turn)
  %next = add i64 %turn, 1
  %tired = icmp eq i64 %next, 200000
  br i1 %tired, label %doze, label %spin
doze:
  call i32 @pthread_mutex_lock(ptr %mutex)
  atomicrmw add ptr %sleepers, i64 1 seq_cst
  %last.look = load atomic i64, ptr %pool seq_cst, align 8
  %quiet = icmp eq i64 %last.look, 0
  br i1 %quiet, label %sleep, label %wake
sleep:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %wake
wake:
  atomicrmw sub ptr %sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %busy
}

; Sets up zeroed memory as a pool. If a thread fails to start, the others do its share.
define void @start(ptr %pool, i64 %threads) {
entry:
  %handle = alloca i64
  %threads.at = getelementptr %Pool, ptr %pool, i64 0, i32 8
  %mutex = getelementptr %Pool, ptr %pool, i64 0, i32 13
  %condition = getelementptr %Pool, ptr %pool, i64 0, i32 14
  store i64 %threads, ptr %threads.at
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  br label %test
test:
  %started = phi i64 [1, %entry], [%next, %spawn]
  %enough = icmp sge i64 %started, %threads
  br i1 %enough, label %done, label %spawn
spawn:
  call i32 @pthread_create(ptr %handle, ptr null, ptr @worker, ptr %pool)
  %next = add i64 %started, 1
  br label %test
done:
  ret void
}

; Runs one kernel. A small one stays on this thread, as does any while another caller has the pool.
define internal void @launch(ptr %pool, ptr %kernel, ptr %arguments, i64 %tasks, i64 %grain) {
entry:
  %unfinished = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %owned = getelementptr %Pool, ptr %pool, i64 0, i32 10
  %worthwhile = shl i64 %grain, 1
  %small = icmp slt i64 %tasks, %worthwhile
  br i1 %small, label %alone, label %claim
claim:
  %was.owned = atomicrmw xchg ptr %owned, i64 1 acquire
  %free = icmp eq i64 %was.owned, 0
  br i1 %free, label %post, label %alone
alone:
  call void %kernel(ptr %arguments, i64 0, i64 %tasks)
  ret void
post:
  %kernel.at = getelementptr %Pool, ptr %pool, i64 0, i32 4
  %arguments.at = getelementptr %Pool, ptr %pool, i64 0, i32 5
  %tasks.at = getelementptr %Pool, ptr %pool, i64 0, i32 6
  %grain.at = getelementptr %Pool, ptr %pool, i64 0, i32 7
  %sleepers.at = getelementptr %Pool, ptr %pool, i64 0, i32 11
  store ptr %kernel, ptr %kernel.at
  store ptr %arguments, ptr %arguments.at
  store i64 %tasks, ptr %tasks.at
  store atomic i64 %grain, ptr %grain.at monotonic, align 8
  store atomic i64 %tasks, ptr %unfinished monotonic, align 8
  store atomic i64 %tasks, ptr %pool seq_cst, align 8
  %sleepers = load atomic i64, ptr %sleepers.at seq_cst, align 8
  %awake = icmp eq i64 %sleepers, 0
  br i1 %awake, label %join, label %rouse
rouse:
  %mutex = getelementptr %Pool, ptr %pool, i64 0, i32 13
  %condition = getelementptr %Pool, ptr %pool, i64 0, i32 14
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %condition)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %join
join:
  call void @work(ptr %pool)
  br label %wait
wait:
  %turn = phi i64 [0, %join], [%next, %wait]
  call void @pause(i64 %turn)
  %next = add i64 %turn, 1
  %open = load atomic i64, ptr %unfinished acquire, align 8
  %finished = icmp eq i64 %open, 0
  br i1 %finished, label %release, label %wait
release:
  store atomic i64 0, ptr %owned release, align 8
  ret void
}

; The entry of the frame that a word of the table names.
define internal i64 @lookup(ptr %frame, ptr %words, i64 %position) {
  %word.at = getelementptr i64, ptr %words, i64 %position
  %word = load i64, ptr %word.at
  %value.at = getelementptr i64, ptr %frame, i64 %word
  %value = load i64, ptr %value.at, align 1
  ret i64 %value
}

; Runs a table of launches, which a null kernel ends. A launch is the kernel's address, the count
; of its arguments, the frame entries of its task count and grain, and two for each argument.
define void @run(ptr %pool, ptr %table, ptr %frame) {
entry:
  br label %step
step:
  %launch = phi ptr [%table, %entry], [%pair, %go]
  %kernel = load ptr, ptr %launch
  %ended = icmp eq ptr %kernel, null
  br i1 %ended, label %done, label %prepare
prepare:
  %count.at = getelementptr i64, ptr %launch, i64 1
  %count = load i64, ptr %count.at
  %pairs = getelementptr i64, ptr %launch, i64 4
  %stack = call ptr @llvm.stacksave()
  %arguments = alloca i64, i64 %count
  br label %test
test:
  %i = phi i64 [0, %prepare], [%i.next, %fill]
  %pair = phi ptr [%pairs, %prepare], [%pair.next, %fill]
  %filled = icmp eq i64 %i, %count
  br i1 %filled, label %go, label %fill
fill:
  %base = call i64 @lookup(ptr %frame, ptr %pair, i64 0)
  %offset = call i64 @lookup(ptr %frame, ptr %pair, i64 1)
  %argument = add i64 %base, %offset
  %argument.at = getelementptr i64, ptr %arguments, i64 %i
  store i64 %argument, ptr %argument.at
  %i.next = add i64 %i, 1
  %pair.next = getelementptr i64, ptr %pair, i64 2
  br label %test
go:
  %tasks = call i64 @lookup(ptr %frame, ptr %launch, i64 2)
  %grain = call i64 @lookup(ptr %frame, ptr %launch, i64 3)
  call void @launch(ptr %pool, ptr %kernel, ptr %arguments, i64 %tasks, i64 %grain)
  call void @llvm.stackrestore(ptr %stack)
  br label %step
done:
  ret void
}
