# A workload of the matrix, for JRuby. tests/versions/cell.rs says what it reads and prints.
BEANS = java.lang.management.ManagementFactory

def build_order
  @order = "x" * 4096 # the culprit
end

def serve
  build_order
  step = 0
  step += 1 while step < 100
end

def collections
  BEANS.garbage_collector_mx_beans.sum(&:collection_count)
end

def work(seconds)
  before = collections
  steps = 0
  finish = Time.now + seconds
  while Time.now < finish
    100.times { serve }
    steps += 1
  end
  %({"steps": #{steps}, "collections": #{collections - before}})
end

$stdout.sync = true
work(1)
# So that what it allocates while idle sets off no collection.
java.lang.System.gc
puts "ready"
$stdin.each_line { |line| puts work(line.to_f) }
