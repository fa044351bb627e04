; The thread pool, and the loop that launches a program's kernels on it.
;
; One caller at a time owns the pool. It describes a job, and gives each thread a "run": a range of
; the job's tasks. A thread claims tasks by lowering a run's count. It starts with its own run, whose
; data the previous kernel left in its caches, and then steals from the others. A job cannot change
; while a thread holds some of its tasks, so a thread reads the description only after it claims.

%Run = type { i64, i64, ptr, i64, [4 x i64] }  ; 0 remaining, 1 end, 2 the pool, 3 its thread

%Next = type { i64, i64, [2 x i64] }  ; the weights that are read after this job: address, share

%Pool = type {
  i64, [7 x i64],                       ; 0 threads
  i64, [7 x i64],                       ; 2 unfinished
  ptr, ptr, i64, i64, %Next,            ; 4 kernel, 5 arguments, 6 runs in use, 7 grain, 8 next
  i64, i64, [6 x i64],                  ; 9 owned, 10 sleepers
  [16 x i64], [16 x i64],               ; 12 mutex, 13 condition: 64 bytes at most on Linux or macOS
  [0 x %Run]                            ; 14 one for each thread
}

; `nonlazybind` calls these through the global offset table, since libc may be too far for a jump.
declare i32 @pthread_attr_init(ptr) nonlazybind
declare i32 @pthread_attr_setstacksize(ptr, i64) nonlazybind
declare i32 @pthread_create(ptr, ptr, ptr, ptr) nonlazybind
declare i32 @pthread_mutex_init(ptr, ptr) nonlazybind
declare i32 @pthread_mutex_lock(ptr) nonlazybind
declare i32 @pthread_mutex_unlock(ptr) nonlazybind
declare i32 @pthread_cond_init(ptr, ptr) nonlazybind
declare i32 @pthread_cond_wait(ptr, ptr) nonlazybind
declare i32 @pthread_cond_broadcast(ptr) nonlazybind
declare i32 @sched_yield() nonlazybind

; Claims and executes the tasks of one run, in shrinking chunks, and returns their count.
define internal i64 @drain(ptr %pool, i64 %thread) {
entry:
  %run = getelementptr %Pool, ptr %pool, i64 0, i32 14, i64 %thread
  %end.at = getelementptr %Run, ptr %run, i64 0, i32 1
  %kernel.at = getelementptr %Pool, ptr %pool, i64 0, i32 4
  %arguments.at = getelementptr %Pool, ptr %pool, i64 0, i32 5
  %grain.at = getelementptr %Pool, ptr %pool, i64 0, i32 7
  br label %look
look:
  %total = phi i64 [0, %entry], [%total, %take], [%more, %call]
  %remaining = load atomic i64, ptr %run acquire, align 8
  %none = icmp eq i64 %remaining, 0
  br i1 %none, label %done, label %take
take:
  %grain = load atomic i64, ptr %grain.at monotonic, align 8
  %fair = udiv i64 %remaining, 3
  %wanted = call i64 @llvm.umax(i64 %fair, i64 %grain)
  %count = call i64 @llvm.umin(i64 %wanted, i64 %remaining)
  %left = sub i64 %remaining, %count
  %attempt = cmpxchg ptr %run, i64 %remaining, i64 %left acq_rel acquire
  %taken = extractvalue { i64, i1 } %attempt, 1
  br i1 %taken, label %call, label %look
call:
  %kernel = load ptr, ptr %kernel.at
  %arguments = load ptr, ptr %arguments.at
  %end = load i64, ptr %end.at
  %first = sub i64 %end, %remaining
  %past = sub i64 %end, %left
  call void %kernel(ptr %arguments, i64 %first, i64 %past)
  %more = add i64 %total, %count
  br label %look
done:
  ret i64 %total
}

; Drains every run, from this thread's own on, and reports the tasks as finished.
define internal void @work(ptr %pool, i64 %thread) {
entry:
  %unfinished = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %runs.at = getelementptr %Pool, ptr %pool, i64 0, i32 6
  %runs = load atomic i64, ptr %runs.at monotonic, align 8
  br label %visit
visit:
  %step = phi i64 [0, %entry], [%next, %visit]
  %total = phi i64 [0, %entry], [%more, %visit]
  %further = add i64 %thread, %step
  %owner = urem i64 %further, %runs
  %count = call i64 @drain(ptr %pool, i64 %owner)
  %more = add i64 %total, %count
  %next = add i64 %step, 1
  %all = icmp eq i64 %next, %runs
  br i1 %all, label %done, label %visit
done:
  atomicrmw sub ptr %unfinished, i64 %more release
  ret void
}

; Where this thread's share of the next weights starts. A stale answer only wastes a prefetch.
define internal i64 @upcoming(ptr %pool, i64 %thread) {
  %address.at = getelementptr %Pool, ptr %pool, i64 0, i32 8, i32 0
  %share.at = getelementptr %Pool, ptr %pool, i64 0, i32 8, i32 1
  %address = load atomic i64, ptr %address.at monotonic, align 8
  %share = load atomic i64, ptr %share.at monotonic, align 8
  %before = mul i64 %share, %thread
  %start = add i64 %address, %before
  ret i64 %start
}

; One turn of a busy wait, which prefetches a line of the first 128 KiB of some weights. It yields
; now and then, in case there are more threads than cores.
define internal void @pause(i64 %turn, i64 %weights) {
  %early = icmp ult i64 %turn, 2048
  br i1 %early, label %fetch, label %count
fetch:
  %start = inttoptr i64 %weights to ptr
  %ahead = getelementptr [64 x i8], ptr %start, i64 %turn
  call void @llvm.prefetch(ptr %ahead, i32 0, i32 2, i32 1)
  br label %count
count:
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
define internal ptr @worker(ptr %run) {
entry:
  %pool.at = getelementptr %Run, ptr %run, i64 0, i32 2
  %thread.at = getelementptr %Run, ptr %run, i64 0, i32 3
  %pool = load ptr, ptr %pool.at
  %thread = load i64, ptr %thread.at
  %sleepers = getelementptr %Pool, ptr %pool, i64 0, i32 10
  %mutex = getelementptr %Pool, ptr %pool, i64 0, i32 12
  %condition = getelementptr %Pool, ptr %pool, i64 0, i32 13
  br label %spin
busy:
  %own = call i64 @upcoming(ptr %pool, i64 %thread)
  call void @work(ptr %pool, i64 %thread)
  br label %spin
spin:
  %turn = phi i64 [0, %entry], [0, %busy], [0, %wake], [%next, %idle]
  %weights = phi i64 [0, %entry], [%own, %busy], [0, %wake], [%weights, %idle]
  %remaining = load atomic i64, ptr %run acquire, align 8
  %some = icmp ne i64 %remaining, 0
  br i1 %some, label %busy, label %idle
idle:
  call void @pause(i64 %turn, i64 %weights)
  %next = add i64 %turn, 1
  %timed.out = icmp eq i64 %next, 200000
  br i1 %timed.out, label %lock, label %spin
lock:
  call i32 @pthread_mutex_lock(ptr %mutex)
  atomicrmw add ptr %sleepers, i64 1 seq_cst
  %last.look = load atomic i64, ptr %run seq_cst, align 8
  %quiet = icmp eq i64 %last.look, 0
  br i1 %quiet, label %sleep, label %wake
sleep:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %wake
wake:
  atomicrmw sub ptr %sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %spin
}

; Sets up zeroed memory as a pool. If a thread fails to start, the others do its share.
define void @start(ptr %pool, i64 %threads) {
entry:
  %handle = alloca i64
  %attributes = alloca [16 x i64]
  call i32 @pthread_attr_init(ptr %attributes)
  ; 8 MiB, because a kernel may need more than the 512 KiB that macOS gives a thread.
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 8388608)
  %mutex = getelementptr %Pool, ptr %pool, i64 0, i32 12
  %condition = getelementptr %Pool, ptr %pool, i64 0, i32 13
  store i64 %threads, ptr %pool
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  br label %test
test:
  %started = phi i64 [1, %entry], [%next, %spawn]
  %enough = icmp sge i64 %started, %threads
  br i1 %enough, label %done, label %spawn
spawn:
  %run = getelementptr %Pool, ptr %pool, i64 0, i32 14, i64 %started
  %pool.at = getelementptr %Run, ptr %run, i64 0, i32 2
  %thread.at = getelementptr %Run, ptr %run, i64 0, i32 3
  store ptr %pool, ptr %pool.at
  store i64 %started, ptr %thread.at
  call i32 @pthread_create(ptr %handle, ptr %attributes, ptr @worker, ptr %run)
  %next = add i64 %started, 1
  br label %test
done:
  ret void
}

; Runs one kernel. A small one stays on this thread, as does any while another caller has the pool.
define internal void @launch(
    ptr %pool, ptr %kernel, ptr %arguments, i64 %tasks, i64 %grain, i64 %weights, i64 %bytes) {
entry:
  %unfinished = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %owned = getelementptr %Pool, ptr %pool, i64 0, i32 9
  %threads = load i64, ptr %pool
  %worthwhile = sdiv i64 %tasks, %grain
  %runs = call i64 @llvm.smin(i64 %worthwhile, i64 %threads)
  %small = icmp slt i64 %runs, 2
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
  %runs.at = getelementptr %Pool, ptr %pool, i64 0, i32 6
  %grain.at = getelementptr %Pool, ptr %pool, i64 0, i32 7
  %sleepers.at = getelementptr %Pool, ptr %pool, i64 0, i32 10
  %weights.at = getelementptr %Pool, ptr %pool, i64 0, i32 8, i32 0
  %portion.at = getelementptr %Pool, ptr %pool, i64 0, i32 8, i32 1
  %portion = udiv i64 %bytes, %threads
  store atomic i64 %weights, ptr %weights.at monotonic, align 8
  store atomic i64 %portion, ptr %portion.at monotonic, align 8
  store ptr %kernel, ptr %kernel.at
  store ptr %arguments, ptr %arguments.at
  store atomic i64 %runs, ptr %runs.at monotonic, align 8
  store atomic i64 %grain, ptr %grain.at monotonic, align 8
  store atomic i64 %tasks, ptr %unfinished monotonic, align 8
  br label %assign
assign:
  %empty = phi i64 [%runs, %post], [%thread, %assign]
  %end = phi i64 [%tasks, %post], [%first, %assign]
  %thread = sub i64 %empty, 1
  %share = udiv i64 %end, %empty
  %first = sub i64 %end, %share
  %run = getelementptr %Pool, ptr %pool, i64 0, i32 14, i64 %thread
  %end.at = getelementptr %Run, ptr %run, i64 0, i32 1
  store i64 %end, ptr %end.at
  store atomic i64 %share, ptr %run release, align 8
  %assigned = icmp eq i64 %thread, 0
  br i1 %assigned, label %check, label %assign
check:
  fence seq_cst
  %sleepers = load atomic i64, ptr %sleepers.at monotonic, align 8
  %awake = icmp eq i64 %sleepers, 0
  br i1 %awake, label %join, label %notify
notify:
  %mutex = getelementptr %Pool, ptr %pool, i64 0, i32 12
  %condition = getelementptr %Pool, ptr %pool, i64 0, i32 13
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %condition)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %join
join:
  call void @work(ptr %pool, i64 0)
  br label %wait
wait:
  %turn = phi i64 [0, %join], [%next, %wait]
  call void @pause(i64 %turn, i64 %weights)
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
; of its arguments, the frame entries of its task count, its grain, and the address and size of the
; weights that come after it, and then two for each argument.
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
  %pairs = getelementptr i64, ptr %launch, i64 6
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
  %weights = call i64 @lookup(ptr %frame, ptr %launch, i64 4)
  %bytes = call i64 @lookup(ptr %frame, ptr %launch, i64 5)
  call void @launch(
      ptr %pool, ptr %kernel, ptr %arguments, i64 %tasks, i64 %grain, i64 %weights, i64 %bytes)
  call void @llvm.stackrestore(ptr %stack)
  br label %step
done:
  ret void
}
