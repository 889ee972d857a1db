# A workload of the matrix. tests/versions/cell.rs says what it reads and prints.

module Shop
  class Order
    def initialize(id)
      @id = id
    end
  end
end

RECENT = Array.new(4096)

def build_order(id)
  8.times do |line|
    RECENT[(id + line) & 4095] = Shop::Order.new(id) # the culprit
  end
end

def build_receipt(id)
  RECENT[id & 4095] = [id, id]
end

# From 3.2 on this takes a large slot, from a pool that never uses up a page.
def build_report(id)
  RECENT[id & 4095] = Array.new(60)
end

def serve(id)
  build_order(id)
  build_receipt(id)
  build_report(id) if id % 1000 == 0
  checksum = step = 0
  checksum = ((checksum * 31) + (step += 1)) & 0xffffff while step < 50
end

def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

# Ruby 3.2 has slots of several sizes, but only one count of objects.
def allocated_bytes
  return GC.stat(:total_allocated_objects) * 40 if RUBY_VERSION < "3.3"

  GC.stat_heap.values.sum { |pool| pool[:slot_size] * pool[:total_allocated_objects] }
end

def work(seconds)
  GC.enable
  before, bytes, steps, finish = GC.stat, allocated_bytes, 0, now + seconds
  while now < finish
    100.times { serve(steps += 1) }
  end
  GC.start
  GC.disable
  after = GC.stat
  account = {
    steps: steps,
    bytes: allocated_bytes - bytes,
    collections: after[:count] - before[:count],
    major: after[:major_gc_count] - before[:major_gc_count],
    collecting_s: (after[:time] - before[:time]) / 1e3,
    heap_bytes: after[:heap_allocated_pages] * GC::INTERNAL_CONSTANTS[:HEAP_PAGE_SIZE],
    yjit: defined?(RubyVM::YJIT) ? RubyVM::YJIT.enabled? : false,
  }
  "{#{account.map { |name, figure| %("#{name}": #{figure}) }.join(', ')}}"
end

# A service's own data, which makes collections come some tens of times a second.
CATALOG = Array.new(300_000) { Object.new }

$stdout.sync = true
work(0.3)
puts "ready"
while (line = $stdin.gets)
  puts Thread.new { work(Float(line)) }.value
end
