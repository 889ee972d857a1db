// Makes garbage until it is killed.
System.Console.WriteLine("ready");
while (true) System.GC.KeepAlive(new byte[1000]);
