;; A Guile service that makes a 64 KiB bytevector for every request. It says "ready", waits for a
;; line, storms for SECONDS, prints its own count of collections, and waits for the end of stdin.
;;
;;   guile --no-auto-compile bytevectors.scm SECONDS
(use-modules (rnrs bytevectors) (ice-9 rdelim))

(define (collections) (assq-ref (gc-stats) 'gc-times))
(define (say text) (display text) (newline) (force-output))
(define seconds (string->number (cadr (command-line))))

(say "ready")
(read-line)
(let ((before (collections))
      (end (+ (get-internal-real-time) (* seconds internal-time-units-per-second))))
  (while (< (get-internal-real-time) end) (make-bytevector 65536))
  (say (string-append "{\"collections\":" (number->string (- (collections) before)) "}")))
(read-line)
