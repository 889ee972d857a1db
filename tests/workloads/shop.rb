# Makes objects of three classes on known lines, on a second thread, and prints Ruby's own account
# of it. With "wait" it starts once it has read a line. Usage: ruby shop.rb ROUNDS [wait]

module Shop
  class Item
    def initialize(price)
      @price = price
    end
  end
end

RECENT = Array.new(4096)

def build_order(id)
  6.times do |line|
    RECENT[(id + line) & 4095] = Shop::Item.new(id + line)
  end
end

def build_receipt(id)
  total = id + 1
  label = "receipt"
  RECENT[id & 4095] = [label, total]
end

def read_attachment
  RECENT[0] = "x" * 100_000
end

def serve(rounds)
  checksum = id = 0
  while id < rounds
    build_order(id)
    build_receipt(id)
    read_attachment if id % 20_000 == 0
    step = 0
    checksum = ((checksum * 31) + (step += 1)) & 0xffffff while step < 20
    id += 1
  end
  checksum
end

rounds = Integer(ARGV[0])
before = Hash.new(0)
if ARGV[1]
  $stdout.sync = true
  puts "ready"
  $stdin.gets
  before = GC.stat
end
began = Process.clock_gettime(Process::CLOCK_MONOTONIC)
checksum = Thread.new { serve(rounds) }.value
elapsed = Process.clock_gettime(Process::CLOCK_MONOTONIC) - began
GC.start
GC.disable
grown = GC.stat.to_h { |name, count| [name, count - before[name]] }
account = {
  checksum: checksum,
  elapsed_s: elapsed,
  collections: grown[:count],
  minor: grown[:minor_gc_count],
  major: grown[:major_gc_count],
  collecting_s: grown[:time] / 1e3,
  objects: grown[:total_allocated_objects],
  heap_bytes_allocated: grown[:total_allocated_objects] * 40,
}
puts "{#{account.map { |name, figure| %("#{name}": #{figure}) }.join(', ')}}"
