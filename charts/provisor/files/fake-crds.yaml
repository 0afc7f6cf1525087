apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fakeinstances.fake.provisor.dev
spec:
  group: fake.provisor.dev
  scope: Cluster
  names:
    kind: FakeInstance
    plural: fakeinstances
    singular: fakeinstance
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: An instance of provisor's fake cloud.
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              id:
                type: string
              launchId:
                type: string
              provisioner:
                type: string
              instanceType:
                type: string
              zone:
                type: string
              capacityType:
                type: string
              price:
                type: number
              launchedAt:
                type: number
              visibleAt:
                type: number
              labels:
                type: object
                additionalProperties:
                  type: string
              capacity:
                type: object
                additionalProperties:
                  type: integer
              allocatable:
                type: object
                additionalProperties:
                  type: integer
              attachLimits:
                type: object
                additionalProperties:
                  type: integer
              taints:
                type: array
                items:
                  type: object
                  properties:
                    key:
                      type: string
                    value:
                      type: string
                    effect:
                      type: string
                  required:
                  - key
              startupTaints:
                type: array
                items:
                  type: object
                  properties:
                    key:
                      type: string
                    value:
                      type: string
                    effect:
                      type: string
                  required:
                  - key
              image:
                type: string
              readyAt:
                type: number
                nullable: true
              devicesAt:
                type: number
                nullable: true
              clearedAt:
                type: number
              started:
                type: integer
              failures:
                type: array
                items:
                  type: object
                  properties:
                    kind:
                      type: string
                      enum:
                      - Capacity
                      - Quota
                      - Config
                      - Unknown
                    code:
                      type: string
                    message:
                      type: string
                    scope:
                      type: object
                      properties:
                        instance_type:
                          type: string
                        zone:
                          type: string
                        capacity_type:
                          type: string
                    avoided:
                      type: boolean
                    retry_after:
                      type: number
                      nullable: true
                  required:
                  - kind
                  - code
              state:
                type: string
                enum:
                - Running
                - Stopped
                - Terminated
              endedAt:
                type: number
                nullable: true
              notice:
                type: string
              acknowledged:
                type: boolean
              reclaimAt:
                type: number
                nullable: true
              notReady:
                type: boolean
              registered:
                type: boolean
              noticeAt:
                type: number
              reservation:
                type: string
              reservedUntil:
                type: number
                nullable: true
              laterPrice:
                type: number
              slices:
                type: array
                items:
                  type: object
                  properties:
                    driver:
                      type: string
                    count:
                      type: integer
                    attributes:
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            type: string
                          type:
                            type: string
                          value:
                            type: string
                        required:
                        - name
                        - type
                        - value
                    capacity:
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            type: string
                          type:
                            type: string
                          value:
                            type: string
                        required:
                        - name
                        - type
                        - value
                  required:
                  - driver
            required:
            - id
            - launchId
            - provisioner
            - instanceType
            - zone
            - capacityType
            - price
            - launchedAt
            - visibleAt
            - labels
            - capacity
            - allocatable
    additionalPrinterColumns:
    - name: Type
      type: string
      jsonPath: .spec.instanceType
    - name: Zone
      type: string
      jsonPath: .spec.zone
    - name: Capacity
      type: string
      jsonPath: .spec.capacityType
    - name: State
      type: string
      jsonPath: .spec.state
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    selectableFields:
    - jsonPath: .spec.notice
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fakeclouds.fake.provisor.dev
spec:
  group: fake.provisor.dev
  scope: Cluster
  names:
    kind: FakeCloud
    plural: fakeclouds
    singular: fakecloud
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: 'provisor''s fake cloud: `default` holds its faults, and `catalog`
          what it sells.'
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              bootSeconds:
                type: number
                minimum: 0
                nullable: true
                description: From the launch until the Node registers.
              stock:
                type: array
                items:
                  type: object
                  properties:
                    instanceType:
                      type: string
                    zone:
                      type: string
                    capacityType:
                      type: string
                    limit:
                      type: integer
                      minimum: 0
                      description: How many may exist at once; 0 is out of stock.
                    quota:
                      type: boolean
                      description: Refuse as an account quota, not as a lack of capacity.
                description: Caps on offerings.
              throttle:
                type: integer
                minimum: 0
                description: Launch calls to throttle; they start nothing.
              loseReplies:
                type: integer
                minimum: 0
                description: Launch calls that take effect and then time out.
              failListings:
                type: integer
                minimum: 0
                description: Listings to fail.
              failTerminations:
                type: integer
                minimum: 0
                description: Terminate calls to fail.
              neverRegister:
                type: integer
                minimum: 0
                description: Instances that will never become a Node.
              refuse:
                type: string
                description: Refuse every launch as misconfigured, with this message.
              visibilitySeconds:
                type: number
                minimum: 0
                description: How long listings miss a new instance.
              memoryPercent:
                type: number
                minimum: 1
                maximum: 100
                description: The share of the catalog's memory that a Node registers
                  with.
              deviceSeconds:
                type: number
                minimum: 0
                description: From registration until devices show.
              neverDevices:
                type: boolean
                description: Devices never show.
              startupTaintSeconds:
                type: number
                minimum: 0
                description: From registration until the startup taints are cleared.
              interruptionsPerHour:
                type: number
                minimum: 0
                maximum: 60
                description: How often each spot instance is taken back, beside its
                  offering's rate.
              image:
                type: string
                description: The image that new instances boot; a change is drift.
          catalog:
            type: string
            description: The operator's Catalog, as compressed JSON.
    additionalPrinterColumns:
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
